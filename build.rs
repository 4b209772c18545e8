//! `include_dir!` does not tell Cargo which folders it embeds.

fn main() {
    println!("cargo::rerun-if-changed=plans");
    println!("cargo::rerun-if-changed=templates");
}
