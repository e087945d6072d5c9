# House sales in Ames, Iowa (De Cock, 2011).
name: ames
key: rownames
target: Sale_Price
metric: rmse
