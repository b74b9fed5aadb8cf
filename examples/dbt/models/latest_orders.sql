{{ config(materialized='view') }}

select order_id, customer, status, (amount_cents / 100)::decimal(12, 2) as amount, updated_at
from {{ ref('raw_orders') }}
qualify row_number() over (partition by order_id order by updated_at desc) = 1
