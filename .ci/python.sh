# Sourced by .ci/run. Only the two tools go on PATH, and not the environment's Python.
python_tools=${XDG_CACHE_HOME:-$HOME/.cache}/bvisor/python-tools
[ -x "$python_tools/bin/pip" ] || /usr/bin/python3 -m venv "$python_tools"
"$python_tools/bin/pip" install -q --disable-pip-version-check ruff==0.17.8 mypy==2.5.0
mkdir -p "$python_tools/path"
ln -sf ../bin/ruff ../bin/mypy "$python_tools/path"
PATH=$python_tools/path:$PATH
