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
    columns:
      - name: revenue
        description: Without cancelled orders
