//! What the examples in the documentation take for granted. It is all macros, so it costs a user's
//! build nothing.

/// Declares the bookstore and imports this crate. With a closure, it also wraps the body in a
/// function that has a pager, and a cursor if one is named. That function is only compiled, unless `run`
/// comes first: then it gets the twelve sales on a real server, and the cursor of the fourth.
#[doc(hidden)]
#[macro_export]
macro_rules! __example {
    () => {
        use futures_util::TryStreamExt;
        use mongodb::bson::{DateTime, Document, doc};
        use $crate::*;

        #[derive(Debug, Default, serde::Serialize, serde::Deserialize, Keyset)]
        #[keyset(kategori, judul_buku, _id)]
        #[keyset(name = Terbaru, desc(waktu, _id))]
        #[keyset(name = PerKota, prefix(kota), desc(waktu, _id))]
        #[keyset(name = PerJudul, judul_buku, _id, collation(locale = "id", strength = 2))]
        struct Penjualan {
            _id: i32,
            waktu: Option<DateTime>,
            kategori: String,
            judul_buku: String,
            kota: String,
        }

        fn sale() -> Penjualan {
            Penjualan { kategori: "filsafat".into(), ..Penjualan::default() }
        }
    };
    (run |$sales:ident $(, $cursor:ident)?| $body:block) => {
        $crate::__example!(|$sales $(, $cursor)?| $body);

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let db = keyset_support::database().await;
            let sales = Pager::new(db.collection::<Penjualan>("penjualan"));
            keyset_support::bookstore::load(sales.collection(), keyset_support::bookstore::sales()).await;
            sales.create_indexes().await.unwrap();
            $(let $cursor = sales.page().await.unwrap().cursor_at(3).unwrap();)?
            example(sales $(, $cursor)?).await.unwrap();
        });
    };
    (|$sales:ident $(, $cursor:ident)?| $body:block) => {
        $crate::__example!();

        async fn example(
            $sales: Pager<Penjualan> $(, $cursor: PenjualanCursor)?
        ) -> Result<(), Box<dyn std::error::Error>> {
            $body
            Ok(())
        }
    };
}
