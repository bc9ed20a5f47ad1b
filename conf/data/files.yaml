_target_: sparker.data.module.Files
reference: ${reference}
inspected: ${inspected}
columns: ${columns}
pool: ${pool}
