"""The primitives that every formula is traced into. Each holds its own rules."""
