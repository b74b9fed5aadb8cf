models:
  - name: latest_orders
    description: The newest state of each order
    columns:
      - name: amount
        description: In whole currency units

  - name: orders
    columns:
      - name: order_id
        data_tests: [unique, not_null]

  - name: customers
    description: Revenue by customer
    config:
      contract: {enforced: true}
    columns:
      - name: customer
        data_type: varchar
        constraints: [{type: primary_key}]
      - name: orders
        data_type: bigint
        constraints: [{type: check, expression: orders > 0}]
      - name: revenue
        data_type: decimal(38, 2)
        description: Without cancelled orders
