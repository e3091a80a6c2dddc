mkdir -p src/deep; echo old | tee src/deep/edited src/renamed src/removed
