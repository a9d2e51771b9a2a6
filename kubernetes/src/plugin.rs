//! What the kubelet asks of the plugin.

use std::pin::Pin;
use std::time::SystemTime;

use anyhow::Context;
use gpool_api::asked::MARKS;
use gpool_api::quantity::Share;
use gpool_wire::container::{self, GRANT, GRANTS};
use gpool_wire::grant::{Grant, Slice};
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;
use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status};

use crate::api::device_plugin_server::DevicePlugin;
use crate::api::furnishings::{Furnishing, Mount};
use crate::api::{self, Calls, Furnishings, Nothing, Questions, Set, Sets, Slices};
use crate::kubelet::{self, Holder};
use crate::slices::{self, Holding, Offer};
use crate::{Options, PERIOD, Trouble, grants};

pub const CALLS: Calls = Calls { pre_start: true, preferred_allocation: true };

/// How many seconds a container has to start in, if the kubelet does not list it.
const GRACE: u64 = 120;

pub struct Plugin {
    pub options: Options,
    offers: watch::Receiver<Vec<Offer>>,
}

impl Plugin {
    pub fn new(options: Options, offers: watch::Receiver<Vec<Offer>>) -> Self {
        Self { options, offers }
    }

    /// Ends the grants of containers that have gone, and names those that began without a name.
    pub async fn tend_grants(&self) {
        let mut trouble = Trouble::default();
        loop {
            tokio::time::sleep(2 * PERIOD).await;
            trouble.note(kubelet::holders(&self.options).await.and_then(|holders| tend(&holders)));
        }
    }

    async fn grant(&self, holding: &Holding) -> anyhow::Result<()> {
        let holders = kubelet::holders(&self.options).await.unwrap_or_default();
        let usable =
            self.offers.borrow().iter().find(|it| it.uuid == holding.uuid).map(|it| it.usable);
        let usable = usable
            .with_context(|| format!("gpoold has not told the plugin of {}", holding.uuid))?;
        let (shards, of) = (Some(holding.count().into()), self.options.slices.into());
        let slice = Slice { uuid: holding.uuid.clone(), shards, of, memory: None };
        let key = fastrand::u64(MARKS);
        let mut grant = Grant {
            key,
            id: format!("container-{key:x}"),
            user: "kubernetes".into(),
            started: now(),
            mount: Some(holding.mount()),
            slices: vec![Slice {
                memory: Some(Share::at_most(slice.fraction()).of(usable)),
                ..slice
            }],
            advice: Some(format!(
                "Ask for more of {}, of which a GPU has {of}",
                self.options.resource_name
            )),
            ..Grant::default()
        };
        name(&mut grant, holding, &holders);
        // Whoever had any of these slices before has ended.
        let earlier = grants::all()?.into_iter().filter(|(other, _)| other.overlaps(holding));
        earlier.for_each(|(other, _)| grants::remove(&other));
        eprintln!("{} has {} of {of} slices of {}", grant.id, holding.count(), holding.uuid);
        grants::put(holding, &grant)
    }
}

fn tend(holders: &[Holder]) -> anyhow::Result<()> {
    for (holding, grant) in grants::all()? {
        let mut named = grant.clone();
        let is_listed = name(&mut named, &holding, holders);
        // An init container with slices of its own is never listed.
        let may_yet_start = grant.group.is_none() && now() < grant.started + GRACE;
        if !is_listed && !may_yet_start && !grants::is_in_use(&holding) {
            eprintln!("{} has ended", grant.id);
            grants::remove(&holding);
        } else if grant.group.is_none() && named != grant {
            grants::put(&holding, &named)?;
        }
    }
    Ok(())
}

/// Says whether the kubelet lists the slices. An init container is lent those of its pod's others.
fn name(grant: &mut Grant, holding: &Holding, holders: &[Holder]) -> bool {
    let Some(holder) = holders.iter().find(|it| it.holding.overlaps(holding)) else { return false };
    let container = if holder.holding == *holding { &holder.container } else { "init" };
    grant.id = format!("{}/{}/{container}", holder.namespace, holder.pod);
    grant.group = Some(holder.namespace.clone());
    true
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

#[tonic::async_trait]
impl DevicePlugin for Plugin {
    type ListAndWatchStream = Pin<Box<dyn Stream<Item = Result<Slices, Status>> + Send>>;

    async fn get_device_plugin_options(
        &self,
        _: Request<Nothing>,
    ) -> Result<Response<Calls>, Status> {
        Ok(Response::new(CALLS))
    }

    async fn list_and_watch(
        &self,
        _: Request<Nothing>,
    ) -> Result<Response<Self::ListAndWatchStream>, Status> {
        let count = self.options.slices;
        let of = move |offer: Offer| {
            let health = if offer.unhealthy.is_some() { "Unhealthy" } else { "Healthy" };
            (0..count).map(move |it| api::slices::Slice {
                id: slices::id(&offer.uuid, it),
                health: health.into(),
            })
        };
        let list = move |offers: Vec<Offer>| {
            Ok(Slices { slices: offers.into_iter().flat_map(of).collect() })
        };
        Ok(Response::new(Box::pin(WatchStream::new(self.offers.clone()).map(list))))
    }

    async fn get_preferred_allocation(
        &self,
        request: Request<Questions>,
    ) -> Result<Response<Sets>, Status> {
        let answer = |it: api::questions::Question| Set {
            ids: slices::prefer(&it.free, &it.required, it.count as usize, self.options.spread),
        };
        Ok(Response::new(Sets {
            containers: request.into_inner().containers.into_iter().map(answer).collect(),
        }))
    }

    async fn allocate(&self, request: Request<Sets>) -> Result<Response<Furnishings>, Status> {
        let furnish = |Set { ids }: &Set| {
            if ids.len() > self.options.slices as usize {
                return Err(Status::invalid_argument(format!(
                    "a container's slices must all come from one GPU, which has {}. Ask for no more than that",
                    self.options.slices
                )));
            }
            let holding = Holding::of(ids).map_err(Status::resource_exhausted)?;
            let mounts = container::mounts(&self.options.library_dir).into_iter();
            let mounts = mounts.chain([(format!("{GRANTS}/{}", holding.mount()), GRANT)]);
            let mount = |(on_host, inside): (String, &str)| Mount {
                inside: inside.into(),
                on_host,
                read_only: true,
            };
            // NVIDIA's container runtime reads the first, and brings the GPU and the driver in.
            let variables = ["NVIDIA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"];
            let environment = variables.map(|name| (name.into(), holding.uuid.clone())).into();
            Ok(Furnishing { environment, mounts: mounts.map(mount).collect() })
        };
        let containers =
            request.get_ref().containers.iter().map(furnish).collect::<Result<_, _>>()?;
        Ok(Response::new(Furnishings { containers }))
    }

    async fn pre_start_container(
        &self,
        request: Request<Set>,
    ) -> Result<Response<Nothing>, Status> {
        let holding = Holding::of(&request.get_ref().ids).map_err(Status::invalid_argument)?;
        self.grant(&holding).await.map_err(|error| Status::unavailable(format!("{error:#}")))?;
        Ok(Response::new(Nothing {}))
    }
}
