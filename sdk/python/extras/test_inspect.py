import os
import subprocess
import sys

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, text_editor
from inspect_ai.util import SandboxUnavailableError, override_sandbox_output_limit
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from bvisor.inspect_ai import BVisorEnvironment

NOT_AS_ROOT = {
    "test_read_file_not_allowed",
    "test_write_text_file_without_permissions",
    "test_write_binary_file_without_permissions",
}


async def start(config=None):
    return (await BVisorEnvironment.sample_init("task", config, {}))["default"]


@pytest.fixture
async def sandbox_env(request):
    if os.geteuid() == 0 and request.node.originalname in NOT_AS_ROOT:
        request.applymarker(pytest.mark.xfail(reason="root ignores a file's mode, as it does natively"))
    environment = await start()
    yield environment
    await BVisorEnvironment.sample_cleanup("task", None, {"default": environment}, False)
    assert environment.sandbox.closed


def test_the_entry_point_names_the_sandbox():
    find = "from inspect_ai.util._sandbox.registry import registry_find_sandboxenv as f; print(f('bvisor').__module__)"
    assert subprocess.check_output([sys.executable, "-c", find], text=True) == "bvisor.inspect_ai\n"


def evaluate(tools, calls, **sample):
    """Run an agent that makes the calls, and return the tools' answers."""
    outputs = [ModelOutput.for_tool_call("mockllm", *call) for call in calls]
    outputs.append(ModelOutput.from_content("mockllm", "done"))
    for output in outputs:
        output.usage = ModelUsage()  # Or it would fetch a tokenizer, to count.
    solver = [use_tools(tools), generate()]
    task = Task([Sample("go", target="done", **sample)], solver=solver, scorer=includes(), sandbox="bvisor")
    (log,) = eval(task, model=get_model("mockllm/model", custom_outputs=outputs), display="none")
    assert log.status == "success", log.error.message
    return [message for message in log.samples[0].messages if message.role == "tool"]


def test_an_evaluation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "answers").write_text("forty-two")
    call = ("bash", {"command": f"cat given made; cat {os.path.abspath(__file__)} {tmp_path}/answers"})
    (ran,) = evaluate([bash()], [call], files={"given": "a"}, setup="#!/bin/sh\nprintf b >made")
    assert ran.text.endswith("ab") and ran.text.count("No such file") == 2, ran.text


def test_the_editor_that_inspect_installs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls = [
        ("text_editor", {"command": "create", "path": "/tmp/edited", "file_text": "c"}),
        ("bash", {"command": "cat /tmp/edited"}),
    ]
    edited, ran = evaluate([bash(), text_editor()], calls)
    assert (edited.error, ran.text) == (None, "c")


async def test_settings_come_from_a_file(tmp_path):
    file = tmp_path / "bvisor.yaml"
    file.write_text("engine: portable\nenv: {LEVEL: high}\n")
    environment = await start(str(file))
    assert (await environment.exec(["printenv", "LEVEL"])).stdout == "high\n"
    assert environment.sandbox.engine.why == "it was asked for"
    for text, complaint in [("memory: 1", "memory"), ("[a]", "must map"), ("hide: /a", "must be a list")]:
        file.write_text(text)
        with pytest.raises(ValueError, match=f"bvisor.yaml: .*{complaint}"):
            await start(str(file))


async def test_what_the_self_check_leaves_out(sandbox_env):
    assert sandbox_env.sandbox.engine.why != "it is the default"
    assert (await sandbox_env.exec(["no-such-program"])).returncode == 127
    assert "missing" in (await sandbox_env.exec(["true"], cwd="missing")).stderr
    with override_sandbox_output_limit(7, "exec"):
        assert (await sandbox_env.exec(["seq", "100000"])).stdout == "100000\n"
    await sandbox_env.exec(["sh", "-c", "sleep 60 >/dev/null 2>&1 & echo $! >pid"])
    assert (await sandbox_env.exec(["sh", "-c", "kill $(cat pid)"])).success
    await sandbox_env.sandbox.close()
    with pytest.raises(SandboxUnavailableError):
        await sandbox_env.exec(["true"])
