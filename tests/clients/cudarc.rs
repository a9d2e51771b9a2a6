//! A client made with cudarc, which finds each function with `dlsym`. It prints the card's size and
//! the answer to an allocation of 3 GiB, and then keeps the GPU busy for ever.

use cudarc::driver::{CudaContext, DriverError, LaunchConfig, PushKernelArg, result};
use cudarc::nvrtc::Ptx;

fn main() -> Result<(), DriverError> {
    let context = CudaContext::new(0)?;
    let stream = context.default_stream();
    let module = context.load_module(Ptx::from_src(include_str!("../../load/src/burn.ptx")))?;
    let burn = module.load_function("burn")?;
    let refusal = stream.alloc_zeros::<u8>(3 << 30).err().map_or(0, |error| error.0 as u32);
    println!("{} {refusal}", result::mem_get_info()?.1 >> 20);

    let one = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
    loop {
        // SAFETY: `burn` takes one u64, and touches no memory.
        unsafe { stream.launch_builder(&burn).arg(&500_000u64).launch(one) }?;
    }
}
