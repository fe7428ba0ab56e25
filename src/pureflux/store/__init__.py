"""The KVS and the job records, kept in an SQLite journal."""
