export CGO_ENABLED=0 GOTOOLCHAIN=local GOPROXY=off
{ go test -v || echo "--- status $?"; } | grep -o '^--- [^ ]* [^ ]*'
go test -run Script . >&2
go test -run Script . | grep -o cached
