//! Tracks orders and their payments, and cancels the orders that are not paid in time.

use std::time::Duration;

use semel::{
    Clock, Context, Either, Job, Operator, SideOutput, StepError, Text, Timer, Topic, ValueState,
};
use serde::{Deserialize, Serialize};

/// How long a payment's id is remembered, so that a client can repeat its request.
const REPEAT_HORIZON: Duration = Duration::from_secs(7 * 24 * 3600);

/// An order, under its id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// The price.
    pub cents: u64,
    /// How far it has got.
    pub status: Status,
}

/// An order goes from unpaid to one of the others, once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It waits for its payment.
    Unpaid,
    /// Its payment came in time.
    Paid,
    /// No payment came in time.
    Cancelled,
}

/// Money for an order, under the order's id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payment {
    /// Tells a repeated request from a second payment.
    pub id: Text,
    /// The amount, which must be the price.
    pub cents: u64,
}

/// The price of each new order.
pub fn placed() -> Topic<Text, u64> {
    Topic::json("placed-orders")
}

/// The payments.
pub fn payments() -> Topic<Text, Payment> {
    Topic::json("order-payments")
}

/// Each order, whenever its status changes.
pub fn updates() -> Topic<Text, Order> {
    Topic::json("order-updates")
}

/// The payments that no order could take.
pub fn refunds() -> Topic<Text, Payment> {
    Topic::json("refunds")
}

/// The job, and its orders.
pub fn job(pay_within: Duration) -> (Job, ValueState<Text, Order>) {
    let job = Job::new("orders");
    let (orders, refund) = (job.value_state("orders"), job.side_output());
    let payments = (job.read_keyed(&payments()).into_stream())
        .key_by(|(order, payment)| (order.clone(), payment.id.clone()))
        .deduplicate("payment-ids", Clock::Wall, REPEAT_HORIZON)
        .into_stream()
        .map(|(_, payment)| payment)
        .into_keyed();
    let changed = (job.read_keyed(&placed()).either(payments))
        .with_timers("deadlines")
        .process(Checkout { orders, refund, pay_within });
    changed.side(refund).into_keyed().write(&refunds());
    changed.into_keyed().write(&updates());
    (job, orders)
}

struct Checkout {
    orders: ValueState<Text, Order>,
    refund: SideOutput<(Text, Payment)>,
    pay_within: Duration,
}

type Cx<'a> = Context<'a, Text, (Text, Order)>;

impl Operator for Checkout {
    type Key = Text;
    type Input = Either<u64, Payment>;
    type Output = (Text, Order);

    fn process(&self, input: Self::Input, cx: &mut Cx<'_>) -> Result<(), StepError> {
        match (input, self.orders.get(cx).cloned()) {
            (Either::Left(cents), None) => {
                let deadline_ms = cx.timestamp_ms() + i64::try_from(self.pay_within.as_millis())?;
                cx.set_timer(Clock::Wall, "cancel", deadline_ms);
                self.save(Order { cents, status: Status::Unpaid }, cx);
            }
            (Either::Left(_), Some(_placed_before)) => {}
            (Either::Right(payment), Some(Order { cents, status: Status::Unpaid }))
                if payment.cents == cents =>
            {
                cx.cancel_timer(Clock::Wall, "cancel");
                self.save(Order { cents, status: Status::Paid }, cx);
            }
            (Either::Right(payment), _) => cx.emit_to(self.refund, (cx.key().clone(), payment)),
        }
        Ok(())
    }

    fn on_timer(&self, _: Timer<'_>, cx: &mut Cx<'_>) -> Result<(), StepError> {
        if let Some(order) = self.orders.get(cx).cloned() {
            self.save(Order { status: Status::Cancelled, ..order }, cx);
        }
        Ok(())
    }
}

impl Checkout {
    fn save(&self, order: Order, cx: &mut Cx<'_>) {
        self.orders.set(cx, order.clone());
        cx.emit((cx.key().clone(), order));
    }
}
