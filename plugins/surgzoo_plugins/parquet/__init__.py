"""The reader of image datasets in Parquet files, as the Hugging Face `datasets` library writes them."""
