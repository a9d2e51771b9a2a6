//! C arguments as safe values, for both simulated libraries.
//!
//! An export receives each integer or pointer as one machine word, as the 64-bit Linux calling conventions
//! pass them, and converts it to the type that its handler declares. That conversion is the one place
//! where the caller is trusted; handlers are safe code.

use std::ffi::{CStr, c_char};

/// A handler's parameter, made from what the C caller passed.
pub trait Arg<Raw = usize> {
    /// # Safety
    /// `raw` is what the API documents for this parameter. A pointer is null, or valid during the call.
    unsafe fn from_raw(raw: Raw) -> Self;
}

macro_rules! integer_args {
    ($($int:ty),*) => {$(
        impl Arg for $int {
            unsafe fn from_raw(raw: usize) -> Self {
                // The bits above a narrow argument are undefined.
                raw as $int
            }
        }
    )*};
}
integer_args!(u8, u16, u32, i32, u64, usize);

/// A required pointer was null.
#[derive(Clone, Copy, Debug)]
pub struct NullPointer;

/// A pointer to one value or to an array, which the handler may read.
#[repr(transparent)]
pub struct In<T>(*const T);

/// A pointer to one value or to an array, which the handler may read and write.
#[repr(transparent)]
pub struct Out<T>(*mut T);

/// A C string.
pub type Text = In<c_char>;

impl<T> Arg for In<T> {
    unsafe fn from_raw(raw: usize) -> Self {
        In(raw as *const T)
    }
}

impl<T> Arg for Out<T> {
    unsafe fn from_raw(raw: usize) -> Self {
        Out(raw as *mut T)
    }
}

impl<T> In<T> {
    pub const NULL: In<T> = In(std::ptr::null());

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn get(&self) -> Result<T, NullPointer> {
        self.at(0)
    }

    /// `index` must be within the length that the caller stated.
    pub fn at(&self, index: usize) -> Result<T, NullPointer> {
        // SAFETY: by `Arg`'s contract a pointer that is not null is readable for its documented length.
        (!self.is_null()).then(|| unsafe { self.0.add(index).read_unaligned() }).ok_or(NullPointer)
    }

    pub fn first(&self, count: usize) -> Result<Vec<T>, NullPointer> {
        (0..count).map(|index| self.at(index)).collect()
    }

    /// For a parameter whose type depends on another parameter.
    pub fn cast<U>(&self) -> In<U> {
        In(self.0.cast())
    }
}

impl Text {
    pub fn text(&self) -> Result<String, NullPointer> {
        // SAFETY: by `Arg`'s contract a string that is not null is readable up to its terminator.
        let text = (!self.is_null()).then(|| unsafe { CStr::from_ptr(self.0) });
        Ok(text.ok_or(NullPointer)?.to_string_lossy().into_owned())
    }
}

impl<T> Out<T> {
    pub const NULL: Out<T> = Out(std::ptr::null_mut());

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Fails now if [`Out::set`] would, for handlers that must not act first.
    pub fn require(&self) -> Result<(), NullPointer> {
        if self.is_null() { Err(NullPointer) } else { Ok(()) }
    }

    pub fn get(&self) -> Result<T, NullPointer> {
        In(self.0).get()
    }

    pub fn set<E: From<NullPointer>>(&self, value: T) -> Result<(), E> {
        Ok(self.set_at(0, value)?)
    }

    /// For a result that the caller may decline with a null pointer.
    pub fn offer(&self, value: T) {
        self.set_at(0, value).ok();
    }

    /// `index` must be within the length that the caller stated.
    pub fn set_at(&self, index: usize, value: T) -> Result<(), NullPointer> {
        self.require()?;
        // SAFETY: by `Arg`'s contract a pointer that is not null is writable for its documented length.
        unsafe { self.0.add(index).write_unaligned(value) };
        Ok(())
    }

    pub fn fill(&self, values: impl IntoIterator<Item = T>) -> Result<(), NullPointer> {
        values.into_iter().enumerate().try_for_each(|(index, value)| self.set_at(index, value))
    }

    /// For a parameter whose type depends on another parameter.
    pub fn cast<U>(&self) -> Out<U> {
        Out(self.0.cast())
    }
}

impl Out<u8> {
    /// Writes as much of `text` as fits in `capacity` bytes with its terminator.
    pub fn set_text(&self, text: &str, capacity: usize) -> Result<(), NullPointer> {
        self.fill(text.bytes().take(capacity.saturating_sub(1)).chain([0]).take(capacity))
    }
}

/// An exported symbol's name without its version and default-stream suffixes.
pub fn base_name(symbol: &str) -> &str {
    symbol.split('_').next().unwrap_or(symbol)
}
