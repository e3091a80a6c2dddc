mkdir src
mv main.rs src
printf '[package]\nname = "sum"\nversion = "0.1.0"\nedition = "2021"\n' >Cargo.toml
