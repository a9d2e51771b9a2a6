//! Creates a node with default settings: `create PATH [GPUS]`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let path = args.next().ok_or("usage: create PATH [GPUS]")?;
    let gpus = args.next().map_or(Ok(1), |gpus| gpus.parse())?;
    simgpu::Node::create(path.as_ref(), &simgpu::Config { gpus, ..Default::default() })?;
    Ok(())
}
