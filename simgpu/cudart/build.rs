fn main() {
    // Preloaded under this name, the library stands in for the one that PyTorch was linked with.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcudart.so.13");
    println!("cargo::rerun-if-changed=build.rs");
}
