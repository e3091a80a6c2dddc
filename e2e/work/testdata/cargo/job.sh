export CARGO_NET_OFFLINE=true
cargo build
target/debug/sum
cargo test | grep -o 'ok. 1 passed'
sed -i s/100/10/ build.rs
cargo run
