fn main() {
    // As in NVIDIA's driver, a preloaded library cannot change what the resolver returns. The library is
    // never unloaded, because its threads and its exit and fork handlers may outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1,-Bsymbolic,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
