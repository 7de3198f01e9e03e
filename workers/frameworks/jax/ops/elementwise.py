"""Arithmetic and activations."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import lax

from crossplace.workers.frameworks import translate
from crossplace.workers.frameworks.library import Native

add = translate.broadcasting(jnp.add)
subtract = translate.broadcasting(jnp.subtract)
multiply = translate.broadcasting(jnp.multiply)
divide = translate.broadcasting(jnp.divide)
maximum = translate.broadcasting(jnp.maximum)
minimum = translate.broadcasting(jnp.minimum)
pow = translate.broadcasting(jnp.power)

sigmoid, relu, silu, softplus, gelu = jax.nn.sigmoid, jax.nn.relu, jax.nn.silu, jax.nn.softplus, jax.nn.gelu
tanh, square, exp, log, sqrt, abs = jnp.tanh, jnp.square, jnp.exp, jnp.log, jnp.sqrt, jnp.abs
rsqrt, erf = lax.rsqrt, lax.erf


def swiglu(x: Native, y: Native) -> Native:
    return jax.nn.silu(x) * y


def square_error_cost(x: Native, y: Native) -> Native:
    return jnp.square(x - y)
