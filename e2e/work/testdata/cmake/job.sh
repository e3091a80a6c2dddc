cmake -B build >&2
cmake --build build -j 2 >&2
build/ask
(cd build && ctest | grep -o '[0-9]*% tests passed')

# Only the changed file is compiled again.
sed -i s/41/42/ answer.c
cmake --build build | grep -o 'Building.*'
cmake --install build --prefix "$HOME/.local" >&2
rm -r build
~/.local/bin/ask
