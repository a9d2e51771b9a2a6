//! What the plugin asks of the kubelet.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::UnixListener;
use tokio::time::sleep;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::{Channel, Endpoint, Server};

use crate::api::device_plugin_server::DevicePluginServer;
use crate::api::pod_resources_lister_client::PodResourcesListerClient;
use crate::api::registration_client::RegistrationClient;
use crate::api::{Everything, Registrant};
use crate::plugin::{CALLS, Plugin};
use crate::slices::Holding;
use crate::{Options, PERIOD, Trouble};

const SOCKET: &str = "gpool.sock";
const PATIENCE: Duration = Duration::from_secs(5);

/// A container that has slices.
pub struct Holder {
    pub namespace: String,
    pub pod: String,
    pub container: String,
    pub holding: Holding,
}

pub async fn stay_registered(plugin: &Arc<Plugin>) {
    let mut trouble = Trouble::default();
    loop {
        trouble.note(serve_one_kubelet(plugin).await);
        sleep(PERIOD).await;
    }
}

/// Returns when the kubelet has restarted. It then has a new socket, and has deleted the plugins'.
async fn serve_one_kubelet(plugin: &Arc<Plugin>) -> anyhow::Result<()> {
    let folder = plugin.options.kubelet_dir.join("device-plugins");
    let [own, kubelets] = [SOCKET, "kubelet.sock"].map(|name| folder.join(name));
    let _ = fs::remove_file(&own);
    let listener =
        UnixListener::bind(&own).with_context(|| format!("cannot listen at {}", own.display()))?;
    let serving = Server::builder()
        .add_service(DevicePluginServer::from_arc(plugin.clone()))
        .serve_with_incoming(UnixListenerStream::new(listener));

    let sockets = || {
        [&own, &kubelets].map(|path| fs::metadata(path).ok().map(|it| (it.ino(), it.ctime_nsec())))
    };
    let registered = async {
        let (before, resource) = (sockets(), plugin.options.resource_name.clone());
        let registrant = Registrant {
            version: "v1beta1".into(),
            socket_name: SOCKET.into(),
            resource,
            calls: Some(CALLS),
        };
        let answer = RegistrationClient::new(connect(&kubelets).await?).register(registrant).await;
        answer.map_err(|status| {
            anyhow::anyhow!("the kubelet refused the plugin: {}", status.message())
        })?;
        eprintln!("registered {} with the kubelet", plugin.options.resource_name);
        while sockets() == before {
            sleep(PERIOD).await;
        }
        Ok(())
    };
    tokio::select! {
        ended = serving => ended.context("cannot serve the kubelet"),
        ended = registered => ended,
    }
}

/// Init containers are not among them.
pub async fn holders(options: &Options) -> anyhow::Result<Vec<Holder>> {
    let channel = connect(&options.kubelet_dir.join("pod-resources/kubelet.sock")).await?;
    let listed = PodResourcesListerClient::new(channel)
        .max_decoding_message_size(16 << 20)
        .list(Everything {})
        .await;
    let mut holders = Vec::new();
    for pod in listed.context("the kubelet does not list its pods")?.into_inner().pods {
        for container in pod.containers {
            let ours =
                container.devices.into_iter().filter(|it| it.resource == options.resource_name);
            if let Ok(holding) = Holding::of(&ours.flat_map(|it| it.ids).collect::<Vec<_>>()) {
                let (namespace, pod) = (pod.namespace.clone(), pod.name.clone());
                holders.push(Holder { namespace, pod, container: container.name, holding });
            }
        }
    }
    Ok(holders)
}

async fn connect(socket: &Path) -> anyhow::Result<Channel> {
    let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display()))?.timeout(PATIENCE);
    endpoint.connect().await.with_context(|| format!("no kubelet answers at {}", socket.display()))
}
