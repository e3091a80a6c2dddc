include!(concat!(env!("OUT_DIR"), "/limit.rs"));

fn sum() -> u32 {
    std::thread::spawn(|| (1..=LIMIT).sum()).join().unwrap()
}

fn main() {
    println!("{}", sum());
}

#[test]
fn sums() {
    assert_eq!(sum(), 5050);
}
