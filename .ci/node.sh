# Sourced by .ci/run. The TypeScript SDK needs Node 20, and Debian 12 has 18.
# The make rules install the SDK's own tools.

node_is_recent() {
	node -e 'process.exit(parseInt(process.versions.node) >= 20 ? 0 : 1)' 2>/dev/null
}

# It goes under /usr/local, where every test setting can run it.
install_node() {
	local root=/usr/local/lib/bvisor-node
	node_is_recent && return
	PATH=$root/bin:$PATH
	hash -r
	node_is_recent && return
	if ! command -v micromamba >/dev/null; then
		echo "install Node 20 or later, or micromamba, with which this script can" >&2
		return 1
	fi
	as_root "$(command -v micromamba)" create -qy -p "$root" -c conda-forge 'nodejs>=20,<23'
	hash -r
}

install_node
