"""The way in and out for users' data: names, missing values, batches and labelled results."""
