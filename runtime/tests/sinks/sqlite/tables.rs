//! Tables with no SQL.

use semel::client::Client;
use semel::sink::{SqlTable, Sqlite};
use semel::{ErrorKind, Topic};
use serde::{Deserialize, Serialize};

use super::File;
use crate::support::*;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Item {
    id: i64,
    #[serde(rename = "na\"me")]
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
    share: f64,
    is_new: bool,
    photo: Vec<u8>,
    tags: Vec<String>,
}

fn items() -> Topic<i64, Item> {
    Topic::json("items")
}

fn table(file: &File) -> SqlTable<i64, Item> {
    Sqlite::table(&file.path, "my items").key("id")
}

#[tokio::test(start_paused = true)]
async fn a_table_is_created_and_follows_its_topic_also_after_it_is_dropped() {
    let (client, file) = (Client::in_memory(), File::new(""));
    let app = start(&client).await;
    app.sink("items", &items(), table(&file)).await.unwrap();
    app.drain().await.unwrap();
    assert_eq!(
        file.rows("SELECT name, type, pk FROM pragma_table_info('my items')").join(" "),
        "id|INTEGER|1 na\"me|TEXT|0 count|INTEGER|0 share|REAL|0 is_new|INTEGER|0 photo|BLOB|0 tags|TEXT|0"
    );
    let (name, tags) = ("'); DROP TABLE x; --".into(), vec!["a".into()]);
    let full =
        Item { id: 1, name, count: Some(7), share: 0.1, is_new: true, photo: vec![0, 255], tags };
    app.send_all(&items(), [1, 2, 3].map(|id| (id, Item::default()))).await.unwrap();
    app.drain().await.unwrap();
    app.send_all(&items(), [(1, Item::default()), (1, full)]).await.unwrap();
    app.delete(&items(), 2).await.unwrap();
    app.delete(&items(), 3).await.unwrap();
    app.send(&items(), 3, Item::default()).await.unwrap();
    app.drain().await.unwrap();
    let expected = ["1|'); DROP TABLE x; --|7|0.1|1|[0, 255]|[\"a\"]", "3||null|0.0|0|[]|[]"];
    assert_eq!(file.rows("SELECT * FROM [my items]"), expected);

    app.shutdown().await.unwrap();
    file.run("DROP TABLE [my items]");
    let app = start(&client).await;
    app.sink("items", &items(), table(&file)).await.unwrap();
    app.drain().await.unwrap();
    assert_eq!(file.rows("SELECT * FROM [my items]"), expected);
}

#[tokio::test(start_paused = true)]
async fn a_key_may_have_several_columns_and_a_number_is_never_rounded() {
    use semel::codec::Json;
    let (app, file) = (start(&Client::in_memory()).await, File::new(""));
    let topic = Topic::<(String, u8), u64>::new("pairs", Json, Json);
    let table = Sqlite::table(&file.path, "pairs").key("book").key("page").value("words");
    app.sink("pairs", &topic, table).await.unwrap();
    app.send_all(&topic, [(("a".into(), 1), 10), (("a".into(), 2), 20)]).await.unwrap();
    app.drain().await.unwrap();
    app.delete(&topic, ("a".into(), 1)).await.unwrap();
    app.drain().await.unwrap();
    app.send(&topic, ("b".into(), 1), u64::MAX).await.unwrap();
    assert!(app.drain().await.unwrap_err().to_string().contains("too large for SQLite"));
    assert_eq!(file.rows("SELECT book, page, words FROM pairs"), ["a|2|20"]);
}

#[tokio::test(start_paused = true)]
async fn what_does_not_fit_is_named_at_the_start() {
    let (app, file) = (start(&Client::in_memory()).await, File::new(""));
    let error = app.sink("a", &items(), Sqlite::table(&file.path, "t")).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("`.key("), "{error}");
    for (columns, words) in [
        ("id PRIMARY KEY, name", "has no column `na\"me`"),
        (
            "id, [na\"me], count, share, is_new, photo, tags",
            "needs a primary key or a unique index on (\"id\")",
        ),
    ] {
        let file = File::new(&format!("CREATE TABLE [my items] ({columns})"));
        let app = start(&Client::in_memory()).await;
        app.sink("items", &items(), table(&file)).await.unwrap();
        let error = app.drain().await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
