# Fills the working directory with a Debian 12 system for $ARCH: kernel, modules/ and disk.
# It only unpacks packages, so it needs no root and runs no foreign code.
set -euo pipefail
umask 022
PATH=$PATH:/usr/sbin:/sbin

# What the tests drive. Go and Java are left out: one emulated build takes minutes.
packages=('?essential' usr-is-merged attr gcc git iproute2 libc6-dev make mawk mount nodejs procps python3 python3-venv
	vim-tiny "linux-image-$ARCH")
# What the boot and the kernel engine need. ext4 asks for its checksum by name, so it does not list that module.
modules=(virtio_pci virtio_blk virtio_console crc32c_generic ext4 overlay)

# A private apt, which takes from the host's only its Debian mirrors and the way to reach them.
mkdir -p apt/{lists,archives}/partial apt/empty
touch apt/status
apt-get indextargets --format '$(REPO_URI) $(LABEL)' 'Origin: Debian' | sort -u | awk '
	$2 == "Debian" && NF == 2 { print "deb", $1, "bookworm main" }
	$2 == "Debian-Security" { print "deb", $1, "bookworm-security main" }' >apt/sources.list
[ -s apt/sources.list ] || { echo "apt knows no Debian source: add one, and run apt-get update" >&2; exit 1; }
apt-config dump | grep -E '^Acquire::(https?::|Check-|Retries)' >apt/config || true
cat >>apt/config <<END
APT { Architecture "$ARCH"; Architectures { "$ARCH"; }; Install-Recommends "false"; };
Acquire::Languages "none";
Dir::Etc { Main "/dev/null"; Parts "$PWD/apt/empty"; SourceList "$PWD/apt/sources.list"; SourceParts "$PWD/apt/empty"; };
Dir::State "$PWD/apt";
Dir::State::status "$PWD/apt/status";
Dir::Cache "$PWD/apt";
END
export APT_CONFIG=$PWD/apt/config
apt-get -qq update --error-on=any
apt-get -qq install --download-only "${packages[@]}"

for dir in bin sbin lib lib64; do
	mkdir -p "root/usr/$dir"
	ln -s "usr/$dir" "root/$dir"
done
for package in apt/archives/*.deb; do
	dpkg-deb --fsys-tarfile "$package" | tar -xp --keep-directory-symlink --exclude=./usr/share/{doc,man,locale} -C root
done

mv root/boot/vmlinuz-* kernel
mkdir modules
count=10
# Numbers each module after those that it depends on. One that has no file is built in.
add_module() {
	local file dependency
	file=$(find root/usr/lib/modules -name "${1//[-_]/[-_]}.ko")
	[ -n "$file" ] || return 0
	for dependency in $(tr '\0' '\n' <"$file" | sed -n 's/^depends=//p' | tr , ' '); do
		add_module "$dependency"
	done
	mv "$file" "modules/$((count++))-$1.ko"
}
for module in "${modules[@]}"; do add_module "$module"; done
rm -r root/usr/lib/modules

# What the packages' own scripts would have done.
cp root/usr/share/base-passwd/passwd.master root/etc/passwd
cp root/usr/share/base-passwd/group.master root/etc/group
cp root/usr/share/libc-bin/nsswitch.conf root/usr/share/base-files/profile root/etc
(umask 077 && echo 'root:*:19000:0:99999:7:::' >root/etc/shadow)
echo '127.0.0.1 localhost vm' >root/etc/hosts
echo vm >root/etc/hostname
ln -s ../proc/self/mounts root/etc/mtab
rm -rf root/var/run && ln -s ../run root/var/run
for link in awk:mawk cc:gcc vi:vim.tiny which:which.debianutils; do
	ln -s "${link#*:}" "root/usr/bin/${link%:*}"
done
# Without these every Python starts by compiling its library. Another version's would be of no use.
if command -v python3.11 >/dev/null; then
	python3.11 -m compileall -q -s root -p / root/usr/lib/python3.11
fi

# The files must belong to root, as they seem to in a user namespace.
as_root=()
[ "$(id -u)" = 0 ] || as_root=(unshare --map-root-user)
"${as_root[@]}" mke2fs -q -t ext4 -d root disk 8G
rm -rf apt root
