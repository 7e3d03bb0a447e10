//! Linker flags for the shared library.

fn main() {
    for flag in [
        // Our threads, callbacks and exit handler outlive a `dlclose`.
        "-Wl,-z,nodelete",
        "-Wl,-soname,libcuptie.so",
        // Stock libpapi defines some of the same names.
        "-Wl,-Bsymbolic",
    ] {
        println!("cargo::rustc-cdylib-link-arg={flag}");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
