fn main() {
    // The shim's references to its own hooks must not be bound to another library's.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic");
    // Its thread and its hooks outlive any dlclose.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
