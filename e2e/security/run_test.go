package security

import "testing"

func TestRunHasOnlyThePackagesDirectories(t *testing.T) {
	const setup = `mount -t tmpfs none /run; mount -t tmpfs none /usr/lib/tmpfiles.d
		[ ! -d /etc/tmpfiles.d ] || mount -t tmpfs none /etc/tmpfiles.d
		printf '%s\n' 'd /run/app 1777 root root' 'D! /var/run/deep/er/ - - -' 'd /run/absent' 'd /run/link' 'f /run/file' '#d /run/secrets' \
			'd /run/systemd/seats' 'd /run/%m' d >/usr/lib/tmpfiles.d/app.conf
		mkdir -p /run/{app/sub,deep/er,secrets,systemd/seats,%m}; ln -s app /run/link; touch /run/{file,app/token}
		chmod 1777 /run/app; chown 12:34 /run/deep/er; chmod 2750 /run/deep/er`
	list := func(want string) string {
		return `got=$(find /run -mindepth 1 | sort | xargs); echo $got; [ "$got" = '` + want + `' ]; `
	}
	const all = "/run/app /run/deep /run/deep/er /run/lock"
	withMounts(t, setup, map[string]string{
		"": list(all) + `[ "$(stat -c %a:%u:%g /run/app /run/deep/er | xargs)" = '1777:0:0 2750:12:34' ]
			hidden /run/app/token; echo own >/run/app/token`,
		"--strict":                list(all),
		"--hide /run/deep":        list("/run/app /run/lock"),
		"--expose /run/app/token": list("/run/app /run/app/token /run/deep /run/deep/er /run/lock"),
		"--expose /run/app":       list("/run/app /run/app/sub /run/app/token /run/deep /run/deep/er /run/lock"),
	})
}
