python3 -m venv --system-site-packages env
. env/bin/activate
pip install --no-index --no-build-isolation --disable-pip-version-check ./project >&2
{ python -m pytest -q || true; } | grep -o '1 failed, 2 passed'
python -m pytest -q --last-failed --collect-only | grep ::
