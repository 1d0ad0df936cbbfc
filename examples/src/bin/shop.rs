//! Keeps two views of a shop's tables in its own PostgreSQL database.

use std::process::ExitCode;

use clap::Parser;
use semel::cli::JobArgs;
use semel::{Job, Text, Topic, sink, source};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Customer {
    name: Option<Text>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Product {
    cents: Option<i64>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    customer_id: Option<i64>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Line {
    order_id: Option<i64>,
    product_id: Option<i64>,
    quantity: Option<i64>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Total {
    customer: Option<Text>,
    cents: Option<i128>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Top {
    order_id: i64,
    cents: Option<i128>,
}

/// Follows customers, products, orders and order_lines, and keeps order_totals and top_orders up to date.
#[derive(Parser)]
#[command(name = "shop", version)]
struct Args {
    /// The database, such as postgres://USER:PASSWORD@HOST/DATABASE
    #[arg(long, value_name = "URL")]
    postgres: String,
    #[command(flatten)]
    job: JobArgs,
}

fn main() -> ExitCode {
    let Args { postgres: url, job: flags } = Args::parse();
    let customers = Topic::<i64, Customer>::json("customers");
    let products = Topic::<i64, Product>::json("products");
    let orders = Topic::<i64, Order>::json("orders");
    let lines = Topic::<i64, Line>::json("order_lines");
    let (order_totals, top_orders) = (Topic::json("order_totals"), Topic::json("top_orders"));

    let job = Job::new("shop");
    let (names, prices) =
        (job.read_table("names", &customers), job.read_table("prices", &products));
    let ordered =
        job.read_changes(&lines).map_values(|line| line.filter(|it| it.order_id.is_some()));
    let priced = ordered.into_table("lines").join_on("priced", &prices, |_, line| line.product_id);
    let amounts = priced.group_by(|_, (line, product)| {
        let amount =
            line.quantity.zip(product.cents).map(|(n, cents)| i128::from(n) * i128::from(cents));
        (line.order_id.unwrap_or_default(), amount)
    });
    // As in SQL, a sum of nothing but nulls is null. So it counts the amounts too.
    let add = |sign: i128| {
        move |(count, sum): &mut (i128, i128), amount: Option<i128>| {
            amount.inspect(|cents| (*count, *sum) = (*count + sign, *sum + sign * cents));
        }
    };
    let sums = amounts.fold("sums", (0, 0), add(1), add(-1));
    let named =
        job.read_table("orders", &orders).left_join_on("named", &names, |_, it| it.customer_id);
    let totals =
        named.join("joined", &sums).filter_map("totals", |_, ((_, customer), (count, sum))| {
            Some(Total {
                customer: customer.and_then(|it| it.name),
                cents: (count > 0).then_some(sum),
            })
        });
    totals.write(&order_totals);

    let all = totals.group_by(|&order_id, total| ((), Top { order_id, cents: total.cents }));
    let ranks = all.top_n("top", 10, |top| top.cents).changes().flat_map(|(), top| {
        let mut top = top.into_iter().flatten();
        (1..=10u32).map(move |rank| (rank, top.next()))
    });
    ranks.values().into_keyed().into_table("ranks").write(&top_orders);

    let source = match source::Postgres::new(&url) {
        Ok(source) => source.table("customers", &customers).table("products", &products),
        Err(error) => {
            clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("{error}\n")).exit()
        }
    };
    (flags.program(&job).source(source.table("orders", &orders).table("order_lines", &lines)))
        .sink("totals", &order_totals, sink::Postgres::table(&url, "order_totals").key("order_id"))
        .sink("top", &top_orders, sink::Postgres::table(&url, "top_orders").key("rank"))
        .run()
}
