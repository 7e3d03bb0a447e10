//! Declarations of the parts of NVIDIA's C interfaces that we call, under NVIDIA's names.
#![allow(non_snake_case, non_camel_case_types)]

use std::ffi::{CStr, c_char, c_int};

use libloading::os::unix::Library;

use crate::error::{Code, Result};
use crate::os;

/// An entry point that this version of its library may lack.
pub struct Function<F> {
    pub name: &'static str,
    address: Option<F>,
}

impl<F: Copy> Function<F> {
    /// # Safety
    /// `F` is the function's type, and `library` is never unloaded.
    unsafe fn resolve(library: &Library, name: &'static str) -> Self {
        // SAFETY: as the caller promises.
        let address = unsafe { library.get::<F>(name.as_bytes()) }.ok().map(|symbol| *symbol);
        Self { name, address }
    }

    pub fn exists(&self) -> bool {
        self.address.is_some()
    }

    pub fn get(&self) -> Result<F> {
        let name = self.name;
        if os::process::is_exiting() {
            return Err(Code::Unsupported.because(format!(
                "{name} cannot be called, because the process is exiting and CUDA has shut down"
            )));
        }
        self.address.ok_or_else(|| {
            Code::Unsupported.because(format!("the installed driver or CUPTI lacks {name}"))
        })
    }

    /// Calls the function through `invoke`; `explain` turns a failing status into words.
    pub fn call(
        &self,
        invoke: impl FnOnce(F) -> c_int,
        explain: impl FnOnce(c_int) -> String,
    ) -> Result<()> {
        match invoke(self.get()?) {
            0 => Ok(()),
            status => {
                let message = format!("{} failed with {} ({status})", self.name, explain(status));
                let mut error = Code::CallFailed.because(message);
                error.status = Some(status);
                Err(error)
            }
        }
    }
}

impl Function<unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int> {
    /// Asks `cuGetErrorName` or its like for the name of a status.
    pub fn name_of(&self, status: c_int) -> String {
        let mut name = std::ptr::null();
        // SAFETY: the function stores a static string or leaves the pointer null.
        unsafe {
            match self.get().map(|function| function(status, &mut name)) {
                Ok(0) => text(name),
                _ => "an unknown error".to_owned(),
            }
        }
    }
}

/// # Safety
/// `pointer` is null or a C string.
pub unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// Makes a call that gives something back, from a destructor. A failure gets a second try,
/// because what stays held can keep the GPU from everyone else.
pub fn release(mut call: impl FnMut() -> Result<()>) {
    if let Err(error) = call().or_else(|_| call())
        && !os::process::is_exiting()
    {
        log::warn!("{error}");
    }
}

/// A function that takes one parameter struct, as most of CUPTI's do.
pub type ParamsFunction<P> = Function<unsafe extern "C" fn(*mut P) -> c_int>;

/// Declares a table of functions that return a status.
macro_rules! functions {
    ($table:ident { $($name:ident($($argument:ty),*);)* }) => {
        pub struct $table {
            $(pub $name: super::Function<unsafe extern "C" fn($($argument),*) -> std::ffi::c_int>,)*
        }

        impl $table {
            /// # Safety
            /// `library` is the one that the table is named for, and is never unloaded.
            pub unsafe fn resolve(library: &libloading::os::unix::Library) -> Self {
                // SAFETY: each declared type is that of NVIDIA's header.
                unsafe { Self { $($name: super::Function::resolve(library, stringify!($name)),)* } }
            }
        }
    };
}

/// Declares structs, or their leading fields, and lists their layouts for the header test.
macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {
        $(#[repr(C)] pub struct $name { $(pub $field: $type,)* })*

        #[cfg(test)]
        pub const FIELDS: &[super::Field] = &[$($(super::Field {
            owner: stringify!($name),
            name: stringify!($field),
            offset: std::mem::offset_of!($name, $field),
            size: size_of::<$type>(),
        },)*)*];
    };
}

/// Declares parameter structs, whose default is zero but for `structSize`.
macro_rules! params {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        structs! {
            $($name { structSize: usize, pPriv: *mut std::ffi::c_void $(, $field: $type)* })*
        }

        $(impl Default for $name {
            fn default() -> Self {
                // The size ends with the last field: NVIDIA refuses one that includes padding.
                let ends = [
                    2 * size_of::<usize>(),
                    $(std::mem::offset_of!(Self, $field) + size_of::<$type>(),)*
                ];
                // SAFETY: every field is an integer or a raw pointer.
                Self { structSize: ends[ends.len() - 1], ..unsafe { std::mem::zeroed() } }
            }
        })*
    };
}

/// Declares constants, and lists them for the header test.
macro_rules! constants {
    ($($name:ident = $value:expr;)*) => {
        $(pub const $name: std::ffi::c_int = $value;)*

        #[cfg(test)]
        pub const CONSTANTS: &[(&str, std::ffi::c_int)] = &[$((stringify!($name), $name),)*];
    };
}

#[cfg(test)]
pub struct Field {
    owner: &'static str,
    name: &'static str,
    offset: usize,
    size: usize,
}

pub mod callbacks;
pub mod cuda;
#[cfg(test)]
mod header_test;
pub mod host;
pub mod nvperf;
pub mod profiler;
pub mod range;
pub mod sampling;
