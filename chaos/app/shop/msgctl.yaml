history: {fields: [n]}
transports: {app: {inbox: true}}
