"""Runs cases of one of CPython's test modules, and reports each as it ends.

    driver.py MODULE            lists the cases
    driver.py MODULE CASE...    runs them

regrtest reports only when a whole module has ended, and its JUnit file shows a
case with a failed subtest as passing.
"""

import importlib
import os
import socket
import sys
import unittest

# Without these names the suite skips the families that the policy refuses. Some
# of them would reach past a network namespace, or load a kernel module.
REFUSED = "CAN RDS TIPC VSOCK QIPCRTR BLUETOOTH ALG PACKET".split()


class Reporter(unittest.TestResult):
    def __init__(self, names):
        super().__init__()
        self.names = names
        self.pid = os.getpid()
        self.fd = os.dup(1)  # Some cases close or replace the standard streams.

    def report(self, test, status, text=""):
        if os.getpid() != self.pid:
            return
        kind, names = "case", [test.id()]
        if hasattr(test, "test_case"):
            kind, names = "part", [test.test_case.id()]
        elif not isinstance(test, unittest.TestCase):
            # A fixture, such as "setUpClass (module.Class)", decides for all its cases.
            scope = test.id().partition("(")[2].rstrip(")") + "."
            names = [name for name in self.names if name.startswith(scope)]
            for name in names:
                self.write(f"@@case started {name}\n{text}\n@@case {status} {name}")
            return
        self.write(f"{text}\n@@{kind} {status} {names[0]}")

    def write(self, text):
        os.write(self.fd, f"\n{text}\n".encode(errors="backslashreplace"))

    def startTest(self, test):
        self.report(test, "started")

    def stopTest(self, test):
        # unittest says nothing more of a case once a subtest has failed or been
        # skipped. The runner keeps the worst that it hears.
        self.report(test, "passed")

    def addError(self, test, err):
        self.report(test, "failed", self._exc_info_to_string(err, test))

    addFailure = addError

    def addSubTest(self, test, subtest, err):
        if err is not None:
            self.addError(subtest, err)

    def addSkip(self, test, reason):
        self.report(test, "skipped", reason)

    def addUnexpectedSuccess(self, test):
        self.report(test, "failed", "unexpected success")


def flatten(suite):
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from flatten(test)
        else:
            yield test


def main(module, *names):
    for family in REFUSED:
        for prefix in "AF_", "PF_":
            vars(socket).pop(prefix + family, None)
    if module.startswith("test."):
        # As in a plain regrtest run: no outside network, and no huge files.
        importlib.import_module("test.support").use_resources = []
    cases = flatten(unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(module)))
    if names:
        unittest.TestSuite(case for case in cases if case.id() in names).run(Reporter(names))
    else:
        for case in cases:
            print("@@case started", case.id())


if __name__ == "__main__":
    main(*sys.argv[1:])
