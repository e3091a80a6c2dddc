import asyncio
import io
import json
import os
import subprocess
from pathlib import Path

import pytest
from agents import RunConfig, Runner
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig, errors
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.sandbox.manifest import Environment
from agents.sandbox.types import User
from agents.testing import ScriptedModel, assistant_message, function_call

from bvisor import SandboxConfig
from bvisor.openai_agents import BVisorClient, BVisorClientOptions, sandbox_of


async def run_agent(script, run_as=None, **sandbox):
    steps = [[function_call("exec_command", {"cmd": script}, call_id="1")], [assistant_message("done")]]
    agent = SandboxAgent(name="coder", model=ScriptedModel(steps), capabilities=[Shell()], run_as=run_as)
    config = RunConfig(sandbox=SandboxRunConfig(**sandbox), tracing_disabled=True)
    result = await Runner.run(agent, "go", run_config=config)
    (output,) = (item.output for item in result.new_items if item.type == "tool_call_output_item")
    return output


@pytest.fixture
async def session():
    async with await BVisorClient().create(options=BVisorClientOptions(exposed_ports=(8080,))) as session:
        yield session


async def test_an_agent_gets_its_manifest(tmp_path):
    manifest = Manifest(entries={"a/given": File(content=b"hello ")}, environment=Environment(value={"WHO": "you"}))
    snapshot = LocalSnapshotSpec(base_path=tmp_path)
    output = await run_agent("cat a/given; echo $WHO $PWD", client=BVisorClient(), manifest=manifest, snapshot=snapshot)
    assert "hello you /workspace" in output and "exited with code 0" in output


async def test_a_workspace_is_saved_and_resumed(tmp_path):
    client = BVisorClient(SandboxConfig(env={"KEY": "not-in-the-state"}))
    manifest = Manifest(entries={"kept": File(content=b"1"), "brief": File(content=b"1", ephemeral=True)})
    async with await client.create(manifest=manifest, snapshot=LocalSnapshotSpec(base_path=tmp_path)) as session:
        script = "printf 2 | tee -a kept brief; mkdir d; echo 3 >d/brief; chmod 750 d; ln -s /bin/sh link"
        await run_agent(script, session=session)
        first = sandbox_of(session)
    assert first.closed
    saved = json.dumps(client.serialize_session_state(session.state))
    assert "not-in-the-state" not in saved
    state = client.deserialize_session_state(json.loads(saved))
    script = "cat kept brief d/brief; stat -c %a d; readlink link"
    assert "1213\n750\n/bin/sh" in await run_agent(script, client=BVisorClient(), session_state=state)


async def test_an_agent_runs_as_its_user(tmp_path):
    client, manifest = BVisorClient(), Manifest(users=[User(name="helper")])
    async with await client.create(manifest=manifest, snapshot=LocalSnapshotSpec(base_path=tmp_path)) as session:
        assert (await session.exec("mkdir -m 777 open; umask 77; echo a >private", user="root")).ok()
        assert "I am helper" in await run_agent("echo I am $(whoami)", run_as="helper", session=session)
        await session.write(Path("open/mine"), io.BytesIO(b"b"), user="helper")
        with pytest.raises(errors.WorkspaceArchiveReadError):
            await session.read(Path("private"), user="helper")
        with pytest.raises(errors.WorkspaceArchiveWriteError):
            await session.write(Path("private"), io.BytesIO(b"b"), user="helper")
    async with await client.resume(session.state) as session:
        assert (await session.exec("stat -c %U open/mine private")).stdout == b"helper\nroot\n"


async def test_the_hosts_files_are_in_the_workspace_only_if_asked_for(tmp_path):
    (tmp_path / "host").touch()
    for config, listing in [(None, b"new\n"), (SandboxConfig(dir=tmp_path), b"host\nnew\n")]:
        async with await BVisorClient(config).create(manifest=Manifest(root=str(tmp_path))) as session:
            assert (await session.exec("touch new; ls")).stdout == listing
    assert os.listdir(tmp_path) == ["host"]


async def resumed(config, tmp_path, before, on_host, after):
    """Run a script in a session, one on the host, and one in the session once it has been resumed."""
    client = BVisorClient(config)
    async with await client.create(snapshot=LocalSnapshotSpec(base_path=tmp_path / "snapshots")) as session:
        assert (await session.exec(before)).ok()
    subprocess.run(on_host, shell=True, cwd=tmp_path, check=True)
    async with await client.resume(session.state) as session:
        return (await session.exec(after)).stdout.decode().split()


async def test_resuming_leaves_mounts_and_shared_paths_to_the_host(tmp_path):
    subprocess.run("mkdir -p p/shared out data lib; touch p/gone lib/gone data/d", shell=True, cwd=tmp_path, check=True)
    mounts = ["p:/workspace", "out:/workspace/a/out:rw", "data:/workspace/data:ro", "lib:/workspace/lib"]
    config = SandboxConfig(mounts=[f"{tmp_path}/{each}" for each in mounts], share=[tmp_path / "p/shared"])
    before = "rm gone lib/gone; echo old | tee own lib/own shared/f a/out/f"
    on_host = "echo new | tee out/f out/g p/shared/f p/shared/g"
    assert await resumed(config, tmp_path, before, on_host, "grep -rc new . | LC_ALL=C sort") == (
        "./a/out/f:1 ./a/out/g:1 ./data/d:0 ./lib/own:0 ./own:0 ./shared/f:1 ./shared/g:1".split()
    )


async def test_resuming_leaves_a_shared_workspace_to_the_host(tmp_path):
    (tmp_path / "p").mkdir()
    config = SandboxConfig(mounts=[f"{tmp_path}/p:/workspace:rw"])
    assert await resumed(config, tmp_path, "echo old >f", "echo new | tee p/f p/g", "cat f g") == ["new", "new"]


async def test_files_and_errors(session):
    await session.apply_patch({"type": "create_file", "path": "d/new", "diff": "+one\n"})
    await session.apply_patch({"type": "update_file", "path": "d/new", "diff": "@@\n-one\n+two\n"})
    assert (await session.read(Path("d/new"))).read().strip() == b"two"
    with pytest.raises(errors.WorkspaceReadNotFoundError):
        await session.read(Path("missing"))
    await session.exec("ln -s /etc out")
    with pytest.raises(errors.InvalidManifestPathError):
        await session.read(Path("out/passwd"))
    with pytest.raises(errors.ExecTimeoutError):
        await session.exec("sleep 60", timeout=0.2)
    with pytest.raises(errors.WorkspaceArchiveWriteError):
        await session.hydrate_workspace(io.BytesIO(b"no archive" * 100))
    assert (await session.exec("no-such-program", shell=False)).exit_code == 127


async def test_a_terminal_and_a_server(session):
    update = await session.pty_exec_start("read word; echo got $word; exit 3", tty=True, yield_time_s=0)
    assert update.exit_code is None
    update = await session.pty_write_stdin(session_id=update.process_id, chars="é\n", yield_time_s=30)
    assert (update.exit_code, update.process_id, "got é" in update.output.decode()) == (3, None, True)

    await session.pty_exec_start("python3 -m http.server -b 127.0.0.1 8080", yield_time_s=0)
    await sandbox_of(session).wait_for_port(8080, timeout_ms=60_000)
    endpoint = await session.resolve_exposed_port(8080)
    reader, writer = await asyncio.open_connection(endpoint.host, endpoint.port)
    writer.write(b"GET / HTTP/1.0\r\n\r\n")
    assert b"200" in await reader.readline()
    writer.close()
