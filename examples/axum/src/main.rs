//! A web service in front of a slow database. Try `curl 127.0.0.1:3000/users/1`.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::{Json, Router, http::StatusCode, routing::get};
use kvcache::{Cache, Loaded, TypedCache};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(serde::Serialize, serde::Deserialize)]
struct User {
    id: u64,
    name: String,
}

type Users = TypedCache<u64, User, kvcache::Json>;

async fn query(id: u64) -> std::io::Result<Option<User>> {
    tokio::time::sleep(Duration::from_millis(100)).await;
    Ok((id < 1000).then(|| User { id, name: format!("user {id}") }))
}

async fn user(State(users): State<Users>, Path(id): Path<u64>) -> Result<Json<User>, StatusCode> {
    let load = async {
        query(id).await.map(|row| match row {
            Some(user) => Loaded::found(user, MINUTE).stale_while_revalidate(MINUTE).stale_if_error(60 * MINUTE),
            None => Loaded::not_found(Duration::from_secs(5)),
        })
    };
    let user = users.get_or_load_async(&id, load).await.map_err(|_| StatusCode::BAD_GATEWAY)?;
    user.map(Json).ok_or(StatusCode::NOT_FOUND)
}

async fn forget(State(users): State<Users>, Path(id): Path<u64>) -> StatusCode {
    users.delete(&id).map_or(StatusCode::INTERNAL_SERVER_ERROR, |_| StatusCode::NO_CONTENT)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let users: Users = Cache::open("maxmemory 256mb")?.typed("user:");
    let app = Router::new().route("/users/{id}", get(user).delete(forget)).with_state(users);
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:3000".into());
    Ok(axum::serve(tokio::net::TcpListener::bind(address).await?, app).await?)
}
