//! A web service with the orders job inside it.

use std::error::Error;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use clap::Parser;
use semel::cli::{JobArgs, parse_duration};
use semel::{App, Receipt, Text, ValueState};
use semel_examples::orders::{self, Order, Payment, Status};
use serde::Deserialize;

const MAX_BODY_BYTES: usize = 4096;

/// Takes orders and payments over HTTP, and cancels the orders that are not paid in time.
///
/// POST /orders takes {"id":"o1","cents":1250}. POST /orders/o1/payment takes {"id":"p1","cents":1250}. Both
/// may be repeated, and answer with the order, as GET /orders/o1 does.
#[derive(Parser)]
#[command(name = "orders", version)]
struct Args {
    /// Where to serve HTTP. There is no authentication
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8080")]
    bind: SocketAddr,

    /// How long an order waits for its payment
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = parse_duration)]
    pay_within: Duration,

    #[command(flatten)]
    job: JobArgs,
}

#[derive(Clone)]
struct Shop {
    app: App,
    orders: ValueState<Text, Order>,
}

#[derive(Deserialize)]
struct NewOrder {
    id: Text,
    cents: u64,
}

type Refusal = (StatusCode, String);

fn unavailable(error: semel::Error) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}

impl Shop {
    /// With a receipt, the answer reflects that write. So does every later one.
    async fn order(&self, id: &Text, after: Option<&Receipt>) -> Result<Order, Refusal> {
        let query = after
            .into_iter()
            .fold(self.app.query(&self.orders), |query, receipt| query.after(receipt));
        let order = query.get(id).await.map_err(unavailable)?;
        order.ok_or((StatusCode::NOT_FOUND, "there is no such order".into()))
    }
}

fn answer(order: Order, as_asked: bool) -> (StatusCode, Json<Order>) {
    (if as_asked { StatusCode::OK } else { StatusCode::CONFLICT }, Json(order))
}

async fn show(State(shop): State<Shop>, Path(id): Path<Text>) -> Result<Json<Order>, Refusal> {
    shop.order(&id, None).await.map(Json)
}

async fn place(
    State(shop): State<Shop>,
    Json(new): Json<NewOrder>,
) -> Result<(StatusCode, Json<Order>), Refusal> {
    if new.id.is_empty() {
        return Err((StatusCode::UNPROCESSABLE_ENTITY, "an order needs an id".into()));
    }
    let receipt =
        shop.app.send(&orders::placed(), new.id.clone(), new.cents).await.map_err(unavailable)?;
    let order = shop.order(&new.id, Some(&receipt)).await?;
    Ok(answer(order.clone(), order.cents == new.cents))
}

async fn pay(
    State(shop): State<Shop>,
    Path(id): Path<Text>,
    Json(payment): Json<Payment>,
) -> Result<(StatusCode, Json<Order>), Refusal> {
    shop.order(&id, None).await?;
    let cents = payment.cents;
    let receipt =
        shop.app.send(&orders::payments(), id.clone(), payment).await.map_err(unavailable)?;
    let order = shop.order(&id, Some(&receipt)).await?;
    Ok(answer(order.clone(), order == Order { cents, status: Status::Paid }))
}

async fn serve(args: Args) -> Result<(), Box<dyn Error>> {
    let stop = semel::cli::stop_signal()?;
    let listener = tokio::net::TcpListener::bind(args.bind).await;
    let listener = listener.map_err(|error| format!("cannot serve on {}: {error}", args.bind))?;
    let (job, orders) = orders::job(args.pay_within);
    let app = args.job.runtime(&job).start(&job).await?;
    let routes = Router::new()
        .route("/orders", post(place))
        .route("/orders/{id}", get(show))
        .route("/orders/{id}/payment", post(pay))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Shop { app: app.clone(), orders });
    eprintln!("serving on http://{}", listener.local_addr()?);
    tokio::select! {
        served = axum::serve(listener, routes) => served?,
        stopped = app.stopped() => stopped?,
        () = stop => {}
    }
    Ok(app.shutdown().await?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    serve(Args::parse()).await.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
