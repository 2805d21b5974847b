//! A loopback listener that accepts thousands of concurrent connections.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
};

use axum::{Router, extract::DefaultBodyLimit, serve::ListenerExt};
use tokio::{net::TcpSocket, runtime::Runtime};

const BACKLOG: u32 = 65_535;
const MAX_BODY_BYTES: usize = 256 << 20;

/// Serves `routes` on `runtime`, and returns the base URL. If `port` is 0, the OS picks a free port.
pub(crate) fn serve_routes(runtime: &Runtime, port: u16, routes: Router) -> io::Result<String> {
    let _runtime_guard = runtime.enter();
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    let base_url = format!("http://{}/v1", socket.local_addr()?);
    let listener = socket.listen(BACKLOG)?.tap_io(|stream| _ = stream.set_nodelay(true));
    let service =
        routes.layer(DefaultBodyLimit::max(MAX_BODY_BYTES)).into_make_service_with_connect_info::<SocketAddr>();
    runtime.spawn(axum::serve(listener, service).into_future());
    Ok(base_url)
}
