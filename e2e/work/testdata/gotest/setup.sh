printf 'module example\n\ngo 1.21\n' >go.mod
