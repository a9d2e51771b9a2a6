fn main() {
    // The shim's references to its own hooks must not be bound to another library's.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic");
    // Its thread and its hooks outlive any dlclose.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // With a libgcc_s of its own, it would load the system's ahead of a newer one that a program brings.
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
}
