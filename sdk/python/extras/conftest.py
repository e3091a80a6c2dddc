import os

import pytest
from isolation import require_isolation

require_isolation()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("BVISOR_TEST_NO_SKIP"):
        report.outcome, report.longrepr = "failed", f"BVISOR_TEST_NO_SKIP is set. {report.longrepr[2]}"
    return report
