//! Serves the API's routes over TLS.

use std::net::TcpListener;
use std::sync::Arc;

use hyper::Request;
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;

use super::connection::ClientConnection;
use super::{Api, TIMEOUT, router};
use crate::listener::{self, Port};

const MAX_HEAD_BYTES: usize = 32 * 1024;

pub async fn run(listener: TcpListener, api: Arc<Api>) {
    let (pki, router) = (api.pki.clone(), router::new(api));
    listener::accept(listener, Port::Api, |tcp, pending| {
        let ([tls, _], client) = (pki.acceptors(), ClientConnection::default());
        let (routes, shared) = (TowerToHyperService::new(router.clone()), client.clone());
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(shared.clone());
            routes.call(request)
        });
        let mut connection = Box::pin(async move {
            let stream = TokioIo::new(tls.accept(tcp).await.ok()?);
            let mut http = hyper::server::conn::http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
            http.serve_connection(stream, service).with_upgrades().await.ok()
        });
        async move {
            let authentication = async {
                tokio::select! {
                    _ = &mut connection => None,
                    () = client.authenticated.notified() => Some(()),
                }
            };
            if pending.run(authentication).await.is_some() {
                tokio::select! {
                    _ = connection => {}
                    () = client.close.notified() => {}
                }
            }
        }
    })
    .await;
}
