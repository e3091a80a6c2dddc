fn main() {
    let path = std::env::var("OUT_DIR").unwrap() + "/limit.rs";
    std::fs::write(path, "const LIMIT: u32 = 100;").unwrap();
}
