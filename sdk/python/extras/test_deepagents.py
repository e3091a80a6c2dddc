import asyncio
import os
import subprocess
from pathlib import Path

import pytest
from deepagents import create_deep_agent
from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests.integration_tests import SandboxIntegrationTests

from bvisor import SandboxConfig
from bvisor.deepagents import BVisorBackend

# The suite expects what deepagents' own glob and write no longer do.
FAIL_NATIVELY = {
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
    "test_write_existing_file_fails",
}


@pytest.fixture(autouse=True)
def expected_failures(request):
    if request.node.originalname in FAIL_NATIVELY:
        request.applymarker(pytest.mark.xfail(reason="it fails with no sandbox too", raises=AssertionError))


class TestSuite(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        with BVisorBackend(SandboxConfig(dir="/")) as backend:
            yield backend


class NoSandbox(BaseSandbox):
    id = "native"

    def execute(self, command, *, timeout=None):
        done = subprocess.run(["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        return ExecuteResponse(done.stdout, done.returncode)

    def upload_files(self, files):
        for path, content in files:
            Path(path).write_bytes(content)
        return [FileUploadResponse(path) for path, _ in files]

    def download_files(self, paths):
        return [FileDownloadResponse(path, Path(path).read_bytes()) for path in paths]


@pytest.mark.parametrize("name", sorted(FAIL_NATIVELY))
def test_the_expected_failures_are_native_too(name, tmp_path):
    with pytest.raises(AssertionError):
        getattr(TestSuite(), name)(NoSandbox(), str(tmp_path))


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def test_an_agent(tmp_path):
    calls = [
        ("write_file", {"file_path": f"{tmp_path}/sum.py", "content": "print(40 + 2)\n"}),
        ("execute", {"command": "python3 sum.py"}),
    ]
    steps = [AIMessage("", tool_calls=[{"name": name, "args": args, "id": name}]) for name, args in calls]
    with BVisorBackend(SandboxConfig(dir=tmp_path)) as backend:
        agent = create_deep_agent(ScriptedModel(messages=iter([*steps, AIMessage("done")])), backend=backend)
        assert agent.invoke({"messages": "go"})["messages"][-2].text.startswith("42\n")
        assert b"+print(40 + 2)" in backend.sandbox.diff()
    assert os.listdir(tmp_path) == []


async def test_timeouts_and_cancellation():
    with BVisorBackend(SandboxConfig(timeout_ms=200)) as backend:
        for asked in (None, 0, 600):
            response = backend.execute("sleep 60", timeout=asked)
            assert (response.exit_code, response.output.strip()) == (124, "The command timed out after 0.2 s.")
    with BVisorBackend() as backend:
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(backend.aexecute("sleep 600"), 0.2)
        assert backend.execute("while pgrep -x sleep; do :; done", timeout=30).exit_code == 0
