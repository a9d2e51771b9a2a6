//! Libraries and kernels: code that belongs to no context, and is loaded into each at its first use there.

use std::ffi::{CString, c_char};

use simgpu::abi::{Out, Text};

use crate::call::Call;
use crate::driver::Driver;
use crate::handle::{ContextHandle, FunctionHandle, KernelHandle, LibraryHandle, ModuleHandle};
use crate::module::{Attributes, Image};
use crate::status::Result;

pub struct Library(Image);

pub struct Kernel {
    library: LibraryHandle,
    name: CString,
    attributes: Attributes,
}

impl Driver {
    fn module_for(
        &mut self,
        library: LibraryHandle,
        context: ContextHandle,
    ) -> Result<ModuleHandle> {
        match self
            .modules
            .find(|module| module.library == Some(library) && module.context == context)
        {
            Some(module) => Ok(module),
            None => {
                self.load_module(context, self.libraries.get(library)?.0.clone(), Some(library))
            }
        }
    }

    /// A kernel may be passed wherever a function is expected, and then means its function in `context`.
    pub fn function_for(
        &mut self,
        handle: FunctionHandle,
        context: ContextHandle,
    ) -> Result<FunctionHandle> {
        if !self.kernels.issued(KernelHandle(handle.0)) {
            return Ok(handle);
        }
        let kernel = self.kernels.get(KernelHandle(handle.0))?;
        let (library, name) = (kernel.library, kernel.name.to_string_lossy().into_owned());
        let module = self.module_for(library, context)?;
        self.function_in(module, &name)
    }
}

pub fn load_data(call: &mut Call, out: Out<LibraryHandle>, image: Text) -> Result {
    out.set(call.libraries.add(Library(Image::parse(&image.text()?))))
}

pub fn load_file(call: &mut Call, out: Out<LibraryHandle>, path: Text) -> Result {
    out.set(call.libraries.add(Library(Image::read(path)?)))
}

pub fn unload(call: &mut Call, library: LibraryHandle) -> Result {
    call.libraries.remove(library)?;
    call.kernels.remove_all(|kernel| kernel.library == library);
    let modules = call.modules.find_all(|module| module.library == Some(library));
    modules.into_iter().try_for_each(|module| call.unload_module(module))
}

pub fn get_module(call: &mut Call, out: Out<ModuleHandle>, library: LibraryHandle) -> Result {
    let context = call.current()?;
    out.set(call.module_for(library, context)?)
}

pub fn get_kernel(
    call: &mut Call,
    out: Out<KernelHandle>,
    library: LibraryHandle,
    name: Text,
) -> Result {
    let name = call.libraries.get(library)?.0.find(&name.text()?)?;
    let known = call.kernels.find(|kernel| kernel.library == library && kernel.name == name);
    out.set(known.unwrap_or_else(|| {
        call.kernels.add(Kernel { library, name, attributes: Attributes::default() })
    }))
}

pub fn kernel_function(call: &mut Call, out: Out<FunctionHandle>, kernel: KernelHandle) -> Result {
    call.kernels.get(kernel)?;
    let context = call.current()?;
    out.set(call.function_for(FunctionHandle(kernel.0), context)?)
}

pub fn kernel_library(call: &mut Call, out: Out<LibraryHandle>, kernel: KernelHandle) -> Result {
    out.set(call.kernels.get(kernel)?.library)
}

pub fn kernel_name(call: &mut Call, out: Out<*const c_char>, kernel: KernelHandle) -> Result {
    out.set(call.kernels.get(kernel)?.name.as_ptr())
}

pub fn get_attribute(
    call: &mut Call,
    out: Out<i32>,
    which: u32,
    kernel: KernelHandle,
    ordinal: i32,
) -> Result {
    call.device(ordinal)?;
    out.set(call.kernels.get(kernel)?.attributes.get(which)?)
}

pub fn set_attribute(
    call: &mut Call,
    which: u32,
    value: i32,
    kernel: KernelHandle,
    ordinal: i32,
) -> Result {
    call.device(ordinal)?;
    call.kernels.get_mut(kernel)?.attributes.set(which, value)
}
