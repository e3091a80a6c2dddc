"""A sandbox client for the OpenAI Agents SDK. It takes the `openai-agents` extra.

await Runner.run(agent, prompt, run_config=RunConfig(sandbox=SandboxRunConfig(client=BVisorClient(config))))
"""

from __future__ import annotations

import uuid
from typing import Literal

from agents.sandbox import Manifest
from agents.sandbox.session import (
    BaseSandboxClient,
    BaseSandboxClientOptions,
    Dependencies,
    Instrumentation,
    SandboxSession,
    SandboxSessionState,
)
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot

from ._adapter import with_auto_engine
from ._config import SandboxConfig
from ._openai_session import BVisorSession, BVisorSessionState
from ._sandbox import AsyncSandbox

__all__ = ["BVisorClient", "BVisorClientOptions", "sandbox_of"]


class BVisorClientOptions(BaseSandboxClientOptions):
    """`exposed_ports` are the guests' TCP ports that a session may lead to the host's loopback."""

    type: Literal["bvisor"] = "bvisor"
    exposed_ports: tuple[int, ...] = ()


class BVisorClient(BaseSandboxClient[BVisorClientOptions | None]):
    """Gives each session a new sandbox of `config`. A resumed one gets its workspace from the snapshot."""

    backend_id = "bvisor"
    supports_default_options = True

    def __init__(
        self,
        config: SandboxConfig | None = None,
        *,
        instrumentation: Instrumentation | None = None,
        dependencies: Dependencies | None = None,
    ) -> None:
        self._config = with_auto_engine(config)
        self._instrumentation, self._dependencies = instrumentation, dependencies

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: BVisorClientOptions | None = None,
    ) -> SandboxSession:
        session_id = uuid.uuid4()
        state = BVisorSessionState(
            session_id=session_id,
            manifest=self._validate_manifest_for_create(manifest or Manifest()),
            snapshot=resolve_snapshot(snapshot, str(session_id)),
            exposed_ports=options.exposed_ports if options else (),
        )
        return await self.resume(state)

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        if not isinstance(state, BVisorSessionState):
            raise TypeError(f"the state is of a {state.type!r} session, and not of a bvisor one")
        state.assert_path_grants_rebound()
        return self._wrap_session(BVisorSession(state, self._config), instrumentation=self._instrumentation)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        await _inner(session).shutdown()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, BVisorSessionState)


def _inner(session: SandboxSession) -> BVisorSession:
    if not isinstance(session._inner, BVisorSession):
        raise TypeError("the session is not one of a BVisorClient")
    return session._inner


def sandbox_of(session: SandboxSession) -> AsyncSandbox:
    """Return the sandbox of a session that has started, as for its `diff` or its `apply`."""
    return _inner(session).sandbox
