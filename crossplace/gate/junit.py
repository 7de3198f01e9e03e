"""A review as JUnit XML: a suite for each place, and a test for each check."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from crossplace.gate.checks import Check, CheckProblem
from crossplace.gate.review import Review, in_words

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LONGEST_JOB = 4000  # characters


def junit(review: Review) -> str:
    tests: dict[str, list[Element]] = defaultdict(list)
    for check, name in zip(review.checks, _names(review.checks)):
        tests[check.place].append(_test(review, check, name))
    for place, text in review.warnings:
        test = Element("testcase", classname=f"{place}.warnings", name=text)
        tests["warnings"].append(_ended(test, "failure" if review.strict else "skipped", text))
    if not review.finished:
        test = Element("testcase", classname="run", name="the run ends")
        tests["run"].append(_ended(test, "error", "it was stopped before it had checked everything"))
    for source, why in review.refusals:
        tests["refused"].append(_ended(Element("testcase", classname="refused", name=source), "error", why))
    for key in review.gone:
        test = Element("testcase", classname="known", name=in_words(key))
        tests["known"].append(_ended(test, "skipped", f"no longer shows: {review.known[key].reason}"))
    root = Element("testsuites", name="crossplace")
    for place, found in tests.items():
        SubElement(root, "testsuite", name=place).extend(found)
    for group in (root, *root):
        for total, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
            group.set(total, str(len(group.findall(f".//{tag}"))))
    indent(root)
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], tostring(root, "unicode")) + "\n"


def _names(checks: Sequence[Check]) -> Iterator[str]:
    """A CI system shows only one test of each name, so jobs that share one are told apart by their files."""
    shared, used = Counter(check.where for check in checks), Counter[tuple[str, str]]()
    for check in checks:
        name = f"{check.subject}, {check.where.dtype}, order {check.where.order}"
        name += f" ({check.source})" if shared[check.where] > 1 and check.source else ""
        used[check.place, name] += 1
        yield name if used[check.place, name] == 1 else f"{name} #{used[check.place, name]}"


def _test(review: Review, check: Check, name: str) -> Element:
    test = Element("testcase", classname=f"{check.place}.{check.where.op}", name=name)
    reasons = [review.reason_for(check, problem) for problem in check.problems]
    if new := review.new_in(check):
        tag = "error" if any(problem.verdict == "error" for problem in new) else "failure"
        return _ended(test, tag, new[0].text, "\n\n".join(map(_in_full, new)))
    if any(reasons):  # it did not pass, so it is not shown as passed
        return _ended(test, "skipped", f"known: {'; '.join(filter(None, reasons))}")
    if check.verdict == "skipped":
        return _ended(test, "skipped", check.detail)
    if check.problems:
        SubElement(test, "system-out").text = "\n".join(f"warn: {problem.text}" for problem in check.problems)
    return test


def _ended(test: Element, tag: str, message: str, text: str | None = None) -> Element:
    SubElement(test, tag, message=message).text = text
    return test


def _in_full(problem: CheckProblem) -> str:
    job = json.dumps(problem.job)
    return f"{problem.verdict}: {problem.text}" + (f"\n{job}" if problem.job and len(job) <= _LONGEST_JOB else "")
