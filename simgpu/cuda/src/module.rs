//! Modules and their functions. No code is compiled: a function is only a name.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};

use simgpu::abi::{In, Out, Text};
use simgpu::{COMPUTE_CAPABILITY, MULTIPROCESSORS};

use crate::call::Call;
use crate::costs::MODULE_BYTES;
use crate::device::{
    MAX_BLOCK_THREADS, MAX_SHARED_BYTES, MULTIPROCESSOR_BLOCKS, MULTIPROCESSOR_THREADS,
};
use crate::driver::Driver;
use crate::handle::{ContextHandle, FunctionHandle, LibraryHandle, ModuleHandle};
use crate::status::{Result, Status, ensure, valid};

const LAZY_LOADING: u32 = 2;
const MAX_DYNAMIC_SHARED: u32 = 8;

/// What is known of loaded code: the kernels' names for PTX, and nothing for a binary.
#[derive(Clone)]
pub struct Image(Option<Vec<String>>);

impl Image {
    /// A binary is cut short at its first zero byte, and then has no entries, like any other unknown text.
    pub fn parse(text: &str) -> Image {
        let is_name = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
        let name = |rest: &str| rest.trim_start().chars().take_while(|c| is_name(*c)).collect();
        Image(text.contains(".version").then(|| text.split(".entry").skip(1).map(name).collect()))
    }

    pub fn read(path: Text) -> Result<Image> {
        let bytes = std::fs::read(path.text()?).map_err(|_| Status::FILE_NOT_FOUND)?;
        Ok(Image::parse(&String::from_utf8_lossy(
            bytes.split(|byte| *byte == 0).next().unwrap_or_default(),
        )))
    }

    pub fn find(&self, name: &str) -> Result<CString> {
        ensure(
            self.0.as_ref().is_none_or(|names| names.iter().any(|known| known == name)),
            Status::NOT_FOUND,
        )?;
        CString::new(name).map_err(|_| Status::INVALID_VALUE)
    }
}

pub struct Module {
    pub context: ContextHandle,
    pub library: Option<LibraryHandle>,
    image: Image,
    /// The device memory that its code takes.
    address: u64,
    /// Those that have been asked for. An old runtime asks for tens of thousands.
    functions: BTreeMap<CString, FunctionHandle>,
}

pub struct Function {
    pub context: ContextHandle,
    pub name: CString,
    /// When its code is there, or `None` if nothing has needed it yet.
    pub loaded_at_ns: Option<u64>,
    module: ModuleHandle,
    attributes: Attributes,
}

/// The values of `CUfunction_attribute`.
#[derive(Clone, Copy)]
pub struct Attributes([i32; 16]);

impl Default for Attributes {
    fn default() -> Attributes {
        let (architecture, registers) = (COMPUTE_CAPABILITY.0 * 10 + COMPUTE_CAPABILITY.1, 32);
        let mut values = [0; 16];
        values[0] = MAX_BLOCK_THREADS;
        values[4..10].copy_from_slice(&[registers, architecture, architecture, 0, 48 << 10, -1]);
        Attributes(values)
    }
}

impl Attributes {
    pub fn get(&self, which: u32) -> Result<i32> {
        self.0.get(which as usize).copied().ok_or(Status::INVALID_VALUE)
    }

    /// Those before the limit on dynamic shared memory are read-only.
    pub fn set(&mut self, which: u32, value: i32) -> Result {
        valid(which >= MAX_DYNAMIC_SHARED && value <= MAX_SHARED_BYTES)?;
        self.0.get_mut(which as usize).map(|slot| *slot = value).ok_or(Status::INVALID_VALUE)
    }
}

impl Driver {
    pub fn load_module(
        &mut self,
        context: ContextHandle,
        image: Image,
        library: Option<LibraryHandle>,
    ) -> Result<ModuleHandle> {
        let address = self.allocate(context, MODULE_BYTES)?;
        Ok(self.modules.add(Module {
            context,
            library,
            image,
            address,
            functions: BTreeMap::new(),
        }))
    }

    pub fn unload_module(&mut self, handle: ModuleHandle) -> Result {
        let module = self.modules.remove(handle)?;
        for function in module.functions.into_values() {
            self.functions.remove(function)?;
        }
        self.free_region(module.address)
    }

    pub fn function_in(&mut self, module: ModuleHandle, name: &str) -> Result<FunctionHandle> {
        let Module { context, image, functions, .. } = self.objects.modules.get_mut(module)?;
        Ok(*functions.entry(image.find(name)?).or_insert_with_key(|name| {
            let (name, attributes) = (name.clone(), Attributes::default());
            self.objects.functions.add(Function {
                context: *context,
                name,
                loaded_at_ns: None,
                module,
                attributes,
            })
        }))
    }

    /// A function that was named without a stream.
    fn function(&mut self, handle: FunctionHandle) -> Result<&mut Function> {
        let context = self.current()?;
        let handle = self.function_for(handle, context)?;
        self.functions.get_mut(handle)
    }
}

fn load(call: &mut Call, out: Out<ModuleHandle>, image: Image) -> Result {
    out.require()?;
    let context = call.current()?;
    out.set(call.load_module(context, image, None)?)
}

pub fn load_data(call: &mut Call, out: Out<ModuleHandle>, image: Text) -> Result {
    load(call, out, Image::parse(&image.text()?))
}

pub fn load_file(call: &mut Call, out: Out<ModuleHandle>, path: Text) -> Result {
    load(call, out, Image::read(path)?)
}

pub fn unload(call: &mut Call, module: ModuleHandle) -> Result {
    ensure(call.modules.get(module)?.library.is_none(), Status::NOT_PERMITTED)?;
    call.unload_module(module)
}

pub fn loading_mode(_: &mut Call, out: Out<u32>) -> Result {
    out.set(LAZY_LOADING)
}

pub fn get_function(
    call: &mut Call,
    out: Out<FunctionHandle>,
    module: ModuleHandle,
    name: Text,
) -> Result {
    out.set(call.function_in(module, &name.text()?)?)
}

/// A module has no variables. An old runtime asks for all of them at once, and accepts that.
pub fn get_global(call: &mut Call, _: Out<u64>, _: Out<u64>, module: ModuleHandle) -> Result {
    call.modules.get(module).and(Err(Status::NOT_FOUND))
}

/// Nor has it textures or surfaces.
pub fn get_reference(call: &mut Call, _: Out<u64>, module: ModuleHandle) -> Result {
    call.modules.get(module).and(Err(Status::NOT_FOUND))
}

pub fn function_name(call: &mut Call, out: Out<*const c_char>, function: FunctionHandle) -> Result {
    out.set(call.function(function)?.name.as_ptr())
}

pub fn function_module(
    call: &mut Call,
    out: Out<ModuleHandle>,
    function: FunctionHandle,
) -> Result {
    out.set(call.function(function)?.module)
}

pub fn get_attribute(
    call: &mut Call,
    out: Out<i32>,
    which: u32,
    function: FunctionHandle,
) -> Result {
    out.set(call.function(function)?.attributes.get(which)?)
}

pub fn set_attribute(call: &mut Call, function: FunctionHandle, which: u32, value: i32) -> Result {
    call.function(function)?.attributes.set(which, value)
}

/// A preference, which the model has no use for.
pub fn set_cache_config(call: &mut Call, function: FunctionHandle, config: u32) -> Result {
    call.function(function)?;
    valid(config <= 3)
}

/// How many blocks fit on one multiprocessor.
pub fn resident_blocks(threads: i32, shared_bytes: u64) -> i32 {
    let by_memory = (MAX_SHARED_BYTES as u64 / shared_bytes.max(1)) as i32;
    (MULTIPROCESSOR_THREADS / threads).min(MULTIPROCESSOR_BLOCKS).min(by_memory)
}

pub fn occupancy(
    call: &mut Call,
    out: Out<i32>,
    function: FunctionHandle,
    threads: i32,
    shared_bytes: u64,
) -> Result {
    call.function(function)?;
    valid(threads > 0)?;
    out.set(resident_blocks(threads, shared_bytes))
}

pub fn best_block(
    call: &mut Call,
    blocks: Out<i32>,
    threads: Out<i32>,
    function: FunctionHandle,
    _shared_for_size: In<()>,
    shared_bytes: u64,
    limit: i32,
) -> Result {
    call.function(function)?;
    let best = if limit > 0 { limit.min(MAX_BLOCK_THREADS) } else { MAX_BLOCK_THREADS };
    blocks.set(resident_blocks(best, shared_bytes) * MULTIPROCESSORS).and(threads.set(best))
}
