-- Tells SQLite's planner what a large catalog looks like, for every index that it knows nothing about.
--
-- Left alone it takes catalog_id, which leads every key and is nearly always the same, to pick out ten rows, and
-- then walks a whole table through its primary key where an index would find one row. Fixed figures also keep the
-- plans of a young catalog right once it has grown.
analyze sqlite_schema;

insert into sqlite_stat1 (tbl, idx, stat)
select tbl, idx, total || ' ' || (
  select group_concat(case
    when is_unique and seqno = (select max(seqno) from pragma_index_info(index_name)) then 1
    when seqno > 1 then 5
    when name in ('catalog_id', 'key_index', 'task', 'generation') then total
    when name in ('table_id', 'namespace_id', 'object_id') then total / 1000
    else 10
  end, ' ' order by seqno)
  from pragma_index_info(index_name))
from (
  select t.name as tbl, i.name as index_name, iif(t.wr and i.origin = 'pk', t.name, i.name) as idx,
    i."unique" as is_unique, iif(i.partial, 100000, 1000000) as total
  from pragma_table_list as t, pragma_index_list(t.name) as i
  where t.name glob 'hog*')
where idx not in (select known.idx from sqlite_stat1 as known where known.idx is not null);

analyze sqlite_schema;
