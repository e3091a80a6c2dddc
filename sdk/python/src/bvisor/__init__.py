"""Run untrusted commands in a Linux sandbox that starts in milliseconds.

    with Sandbox() as sb:
        result = sb.bash("rm -rf * && make")

Guests see the host's files, but what they write is private. They share the host's kernel, and can
read what the caller can, except credentials and what SandboxConfig hides.
"""

from ._chaos import ChaosAction, ChaosLog, ChaosPlan, Fault
from ._config import UNLIMITED, SandboxConfig
from ._errors import (
    CommandError,
    ConflictError,
    DirectoryNotFoundError,
    EngineError,
    ProgramNotFoundError,
    SandboxClosedError,
    SandboxError,
    ServerError,
    SessionEndedError,
)
from ._mount import Mount
from ._overrides import ForkOptions
from ._pool import AsyncPool, Pool
from ._process import AsyncProcess, Process
from ._records import (
    Actor,
    ApplyResult,
    Change,
    CodeError,
    CodeResult,
    ConnectRequest,
    Denial,
    EngineChoice,
    Event,
    ExecRequest,
    Feature,
    FileInfo,
    FileSummary,
    HTTPRequest,
    HTTPResponse,
    Metric,
    RecentOutput,
    Result,
    Summary,
    Syscall,
)
from ._sandbox import AsyncSandbox, Sandbox, doctor, metrics
from ._secret import Secret
from ._sessions import AsyncInterpreter, AsyncSession, Interpreter, Session
from ._streams import AsyncConnection, AsyncReader, AsyncWriter, Connection, Events, Reader, Writer

__all__ = [
    "UNLIMITED",
    "Actor",
    "ApplyResult",
    "AsyncConnection",
    "AsyncInterpreter",
    "AsyncPool",
    "AsyncProcess",
    "AsyncReader",
    "AsyncSandbox",
    "AsyncSession",
    "AsyncWriter",
    "Change",
    "ChaosAction",
    "ChaosLog",
    "ChaosPlan",
    "CodeError",
    "CodeResult",
    "CommandError",
    "ConflictError",
    "ConnectRequest",
    "Connection",
    "Denial",
    "DirectoryNotFoundError",
    "EngineChoice",
    "EngineError",
    "Event",
    "Events",
    "ExecRequest",
    "Fault",
    "Feature",
    "FileInfo",
    "FileSummary",
    "ForkOptions",
    "HTTPRequest",
    "HTTPResponse",
    "Interpreter",
    "Metric",
    "Mount",
    "Pool",
    "Process",
    "ProgramNotFoundError",
    "Reader",
    "RecentOutput",
    "Result",
    "Sandbox",
    "SandboxClosedError",
    "SandboxConfig",
    "SandboxError",
    "Secret",
    "ServerError",
    "Session",
    "SessionEndedError",
    "Summary",
    "Syscall",
    "Writer",
    "doctor",
    "metrics",
]
