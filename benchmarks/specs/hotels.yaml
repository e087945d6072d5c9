# The price of a night in a resort hotel (Antonio, de Almeida and Nunes, 2019).
name: hotels
key: rownames
target: avg_price_per_room
metric: rmse
