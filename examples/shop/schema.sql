CREATE TABLE orders (id serial PRIMARY KEY, customer text NOT NULL, cents int NOT NULL);
CREATE TABLE points (order_id int PRIMARY KEY REFERENCES orders, points int NOT NULL);
CREATE TABLE sent_mail (id serial PRIMARY KEY, recipient text NOT NULL, subject text NOT NULL);
